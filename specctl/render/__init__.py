"""What people see: tables, the HTML report, and exports."""
