"""Plotly figures as plain data. The browser fills in the theme's colours and draws them."""
