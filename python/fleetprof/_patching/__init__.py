"""How our code gets into the job's calls, and stays out of its way."""
