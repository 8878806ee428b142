# The lexical decision model of Rouder, Province, Morey, Gomez and Heathcote (section 6) with independent
# trials, and the priors of their section 5. Each condition is a kind of word or a kind of nonword.
data:
  # file: data.csv
  accumulators: [word, nonword]
  factors: [condition]

  # Only for `lnr-jax simulate`, and for a fit that is given no file.
  simulate:
    crossed: {person: 30, condition: 15}
    nested:
      stimulus: {by: condition, values: [word, nonword, nonword]}
    repeats: 30
    parameters:
      mu_accumulator:stimulus: [-0.1, -1.35, -1.1, -0.1]    # stimuli sorted: nonword, word
      sd_mu_accumulator|condition: 0.15
      sd_mu_accumulator|person: 0.25
      sd_mu_accumulator|person:condition: 0.08
      sigma: 0.5
      shift: uniform(0.25, 0.45)

model:
  family: race
  mu: >-
    0 + accumulator:stimulus + (0 + accumulator || condition)
    + (0 + accumulator || person) + (0 + accumulator || person:condition)
  sigma: 1
  shift: 0 + person
  contaminants: false
  priors:
    mu_*: normal(0, sqrt(5))
    sd_*: inv_gamma_variance(1, 0.1)
    sigma: inv_gamma_variance(1, 0.1)
    shift: flat         # from 0 to the person's fastest time

inference:
  method: auto
