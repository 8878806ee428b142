# Dot motion with AR(1) residuals. The data are those of Dutilh and others (2019), as df_dots in the R package bcogsci.
# Fit with: lnr-jax fit configs/dots.yaml --data dots.csv
data:
  person: subj
  stimulus: stim
  response: resp
  time_unit: ms
  order: block_trial    # `trial` closes up the gaps
  block: block

model:
  mu: >-
    0 + accumulator:bias + match * diff + match * emphasis
    + (0 + accumulator:bias + match * diff + match * emphasis | subj)
  shift: emphasis + (emphasis | subj)
  ar1: true
