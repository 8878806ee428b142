# Five correlated traits and one response style, for the Big Five data of Open Psychometrics. Give them with --data.
data:
  scale: [1, 5]
  missing: [0]
  reverse: [E2, E4, E6, E8, E10, N2, N4, A1, A3, A5, A7, C2, C4, C6, C8, O2, O4, O6]

model:
  family: thresholds
  traits: {E: "E*", N: "N*", A: "A*", C: "C*", O: "O*"}
