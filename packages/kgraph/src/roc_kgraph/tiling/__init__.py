"""How tiles are cut and dealt to work-items: the parameters, layouts, and plans of matrix products."""
