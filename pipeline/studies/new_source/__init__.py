"""Shows, on published runs, how much a few runs from an unseen cluster cut the error on its others."""
