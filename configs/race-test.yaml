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
      mu_item:accumulator: normal(2.8, 0.25)
      sd_mu_Intercept|person: 0.3
      sd_mu_match|person: 0.3
      sigma: 0.55
      log_shift_Intercept: 0.3
      sd_log_shift_Intercept|person: 0.2
      logit_contaminant_rate_Intercept: -4.5
      sd_logit_contaminant_rate_Intercept|person: 0.7

model:
  family: race
  mu: 0 + item:accumulator + (1 + match | person)
  # With many items and few people for each, pool the items:
  # mu: 1 + match + (1 + match | item) + (1 | item:accumulator) + (1 + match | person)
