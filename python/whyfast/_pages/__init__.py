"""What the report and the explorer share: the options that label rows, columns and classes."""
