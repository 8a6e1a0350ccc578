"""From named Arrow columns to rows of numbers."""
