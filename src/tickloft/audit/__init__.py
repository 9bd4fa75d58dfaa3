"""Finding what is missing, wrong or changed in a store. Nothing here changes it."""
