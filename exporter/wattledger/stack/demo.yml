# The config of `wattledger up --demo`, unless you give your own. The teams are those of the simulated nodes.
price: {per_kwh: 0.25, currency: EUR}
budgets:
  - {team: physics, period: day, limit: 2 kg}
  - {team: "*", period: month, limit: 500 kg}
