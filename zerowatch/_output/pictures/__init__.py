"""One picture a module. Only these modules import plotly."""
