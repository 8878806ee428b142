# The scaled threshold model of extreme response style, by marginal maximum likelihood. docs/thresholds.md explains it.
data:
  # file: data.csv      # relative to this config; --data replaces it
  # A row for each person. Every column is an item, except one named person.
  scale: [1, 5]         # or the labels in order
  # reverse: [q2, q5]
  # missing: [99]
  # ignore: [age, gender]

  # Only for `lnr-jax simulate`, and for a fit that is given no file.
  simulate:
    crossed: {person: 500, item: 8}
    parameters:
      discrimination: 1
      midpoint: [-1, -0.667, -0.333, 0, 0, 0.333, 0.667, 1]
      deviation: [-2, -0.5, 0.5, 2]
      style_variance: 0.3

model:
  family: thresholds
  variant: stm          # or grm, prm, grddm
  # logit: adjacent
  # traits: {first: [q1, q2, q3, q4], second: [q5, q6, q7, q8]}
  # trait: center(age) + gender
  # trait_sd: gender    # the default: each factor in trait, style and dif
  # style: gender
  # dif: {by: gender, items: [q3]}

inference:
  method: mml

report: true
