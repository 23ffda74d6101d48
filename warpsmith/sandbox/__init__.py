"""Building, judging and timing candidates, each in a confined process."""
