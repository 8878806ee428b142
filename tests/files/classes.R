# Writes classes.rds and workspace.RData, with the attributes that haven and bit64 give. Run it in this folder.
spss <- c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double")
# 2^53 + 1, 2^53 + 2, NA and 7 as 64-bit integers.
bytes <- as.raw(c(1, 0, 0, 0, 0, 0, 32, 0, 2, 0, 0, 0, 0, 0, 32, 0, 0, 0, 0, 0, 0, 0, 0, 128, 7, 0, 0, 0, 0, 0, 0, 0))
columns <- list(
  age = structure(c(20, -99, 30, NA), na_values = -99, labels = c(refused = -99), class = spss),
  answer = structure(c(1, 5, 8, 2), na_range = c(8, 9), labels = c(never = 1, always = 5), class = spss),
  group = structure(c(2L, 1L, 2L, 1L), labels = c(control = 1L, adhd = 2L), class = spss[2:3]),
  id = structure(readBin(bytes, "double", 4, endian = "little"), class = "integer64"),
  kind = addNA(factor(c("b", NA, "a", "b"))),
  word = c("\u00e9", NA, "NA", "x"),
  z = scale(0:3),
  time = as.difftime(c(0.5, 1, 1.5, 2), units = "mins"),
  day = as.Date("2024-01-05") + 0:3,
  money = structure(c(1, 2, 3, 4), class = "currency"),
  nested = list(1, 2:3, "a", NULL),
  twice = 1:4,
  twice = 5:8
)
saveRDS(structure(columns, class = c("tbl_df", "tbl", "data.frame"), row.names = c(NA, -4L)), "classes.rds")
trials <- data.frame(person = 1:2, rt = c(0.5, 0.6))
answers <- matrix(c(1L, 2L, 3L, 3L, NA, 1L), 3, dimnames = list(NULL, c("q1", "q2")))
note <- "no table"
save(trials, answers, note, file = "workspace.RData")
