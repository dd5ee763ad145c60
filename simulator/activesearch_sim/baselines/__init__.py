"""The policies that the search is compared with."""
