# A go/no-go task. The no-go option races like any other, but its time is never seen: a trial with no response
# is one that it won, or that nothing finished by the deadline.
data:
  # file: data.csv
  stimulus: stimulus    # the correct option: go or nogo
  nogo: nogo            # a trial is withheld if its response is this or blank
  deadline: 1.5

  # Only for `lnr-jax simulate`, and for a fit that is given no file.
  simulate:
    crossed: {person: 16, stimulus: [go, go, nogo]}
    repeats: 100
    parameters:
      mu_accumulator: [-0.4, -0.1]
      mu_match: -0.8
      sd_mu_accumulator|person: 0.15
      sd_mu_match|person: 0.15
      log_sigma_Intercept: -0.4
      log_sigma_match: -0.35
      sd_log_sigma_Intercept|person: 0.15
      sd_log_sigma_match|person: 0.15
      log_shift_Intercept: -1.5
      sd_log_shift_Intercept|person: 0.15
      logit_contaminant_rate_Intercept: -4.5
      sd_logit_contaminant_rate_Intercept|person: 0.7

model:
  family: race
