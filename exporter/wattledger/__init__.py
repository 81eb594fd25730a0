"""What each job cost in kWh and gCO2e."""
