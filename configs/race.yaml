# A hierarchical lognormal race with the defaults. docs/config.md lists every option.
data:
  # file: data.csv      # relative to this config; --data replaces it
  person: person
  stimulus: stimulus    # the correct response, to which `match` refers
  response: response
  rt: rt
  time_unit: s          # or ms
  # exclude: ["response == 'none'"]

  # Only for `lnr-jax simulate`, and for a fit that is given no file.
  simulate:
    crossed: {person: 16, stimulus: [left, right]}
    repeats: 120
    parameters:
      mu_accumulator: -0.1
      mu_match: -0.9
      sd_mu_accumulator|person: 0.2
      sd_mu_match|person: 0.2
      log_sigma_Intercept: -0.4
      log_sigma_match: -0.35
      sd_log_sigma_Intercept|person: 0.15
      sd_log_sigma_match|person: 0.15
      log_shift_Intercept: -1.3
      sd_log_shift_Intercept|person: 0.15
      logit_contaminant_rate_Intercept: -4.5
      sd_logit_contaminant_rate_Intercept|person: 0.7

model:
  family: race
  # The defaults follow. A lower mu is a faster accumulator. To compare conditions, try
  # mu: 0 + accumulator + match * condition + (0 + accumulator + match * condition | person)
  #
  # mu: 0 + accumulator + match + stimulus + (0 + accumulator + match | person)
  # sigma: 1 + match + (1 + match || person)    # and a term for each condition in mu
  # shift: 1 + (1 | person)
  # contaminants: {rate: 1 + (1 | person)}    # or false
  # priors: {mu_match: "normal(0, 2)"}

inference:
  method: auto          # samples until converged

report: true
