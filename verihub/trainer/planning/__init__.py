"""What a recipe needs of the machines, by arithmetic on the model's config. docs/planning.md gives the method."""
