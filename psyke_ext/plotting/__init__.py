"""The matplotlib figures. Importing any of these modules loads matplotlib."""
