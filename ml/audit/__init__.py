"""What a department's patients received, held against what its phantom scans say they need."""
