"""A job's life, with no Prefect: it is submitted, claimed, proved, recorded and delivered."""
