"""Reading inputs in the forms in which people and programs save them."""
