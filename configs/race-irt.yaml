# The testing model of Rouder, Province, Morey, Gomez and Heathcote (section 5), with its priors.
# An able person's correct option finishes sooner, so ability is minus mu_match|person.
# The model has no term for general speed: on real tests add (1 | person), or haste is scored as ability.
data:
  # file: data.csv
  stimulus: key
  factors: [item]

  # Only for `lnr-jax simulate`, and for a fit that is given no file.
  simulate:
    crossed: {person: 80, item: 80}
    nested:
      key: {by: item, values: [1, 2, 3]}
    parameters:
      mu_item:accumulator: [-0.1, 0.5, 0.9, 0.9, -0.1, 0.5, 0.5, 0.9, -0.1]    # three items, repeated
      sd_mu_match|person: 0.4
      sigma: 0.6
      shift: uniform(1, 2)

model:
  family: race
  mu: 0 + item:accumulator + (0 + match | person)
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
