"""What every layer needs: errors, findings, folders, files, limits and secrets."""
