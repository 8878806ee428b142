# A multiple-choice test with response times. Each person has a speed, which moves all options alike, beside an
# ability, which favours the correct one. Each item has a difficulty.
data:
  # file: data.csv
  stimulus: key         # the column of correct options; or give key: {item: option}
  item: item
  factors: [item]
  # timeout: missing(response)
  # deadline: 30
  # available: accumulator <= options    # if items differ in their number of options

  # Only for `lnr-jax simulate`, and for a fit that is given no file.
  simulate:
    crossed: {person: 150, item: 20}
    nested:
      key: {by: item, values: [1, 2, 3, 4]}
    parameters:
      mu_item: normal(3.3, 0.2)
      mu_item:match: normal(-0.8, 0.3)
      sd_mu_Intercept|item:accumulator: 0.25
      sd_mu_Intercept|person: 0.35
      sd_mu_match|person: 0.35
      log_sigma_Intercept: -0.6
      log_sigma_match: -0.2
      shift: 0.8
      contaminant_rate: 0.02

model:
  family: race
  # The wrong options are pooled within their item, since some are hardly ever chosen.
  mu: 0 + item + item:match + (1 | item:accumulator) + (1 + match | person)
  # A short test cannot tell a person's own shift, or own rate of guessing, from that person's speed.
  shift: 1
  contaminants: {rate: 1}
