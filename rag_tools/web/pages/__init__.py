"""The pages of the application, and their components."""
