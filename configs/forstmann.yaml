# Dot motion under speed, neutral and accuracy instructions (Forstmann and others, 2008).
# The data are `forstmann` in the R package EMC2: save them as CSV and pass them with --data.
data:
  person: subjects
  stimulus: S
  response: R

model:
  family: race
  mu: 0 + accumulator + match * E + (0 + accumulator + match * E | person)
