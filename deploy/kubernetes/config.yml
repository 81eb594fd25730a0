grid:
  # A zone such as DE, or world. The pods refuse to start until it is one: carbon that is booked at a wrong
  # intensity stays wrong.
  zone: CHOOSE-A-ZONE
