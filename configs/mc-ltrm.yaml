# The multi-culture latent truth rater model, with the paper's priors. docs/consensus.md explains it.
data:
  # file: data.csv      # relative to this config; --data replaces it
  # A row for each informant. Every column is an item, except one named person.
  scale: [1, 7]         # or the labels in order
  # missing: [99]
  # ignore: [age, gender]
  # For a row for each rating, name the columns:
  # person: rater
  # item: item
  # response: rating

  # Only for `lnr-jax simulate`, and for a fit that is given no file.
  simulate:
    crossed: {person: 90, item: 50}
    parameters:
      truth_mean: 0
      truth_precision: 0.4
      competence_mean: 1.5
      competence_precision: 2.5
      scale_bias_precision: 16
      shift_bias_precision: 8
      difficulty_precision: 4

model:
  family: consensus
  cultures: 3           # a list, such as [1, 2, 3, 4], compares them
  difficulty: free      # or fixed, or both to compare
  # The paper's priors are the defaults.
  # priors: {competence_mean: "gamma(4, 4)"}

inference:
  method: auto          # samples until converged

report: true
