"""Building nets and plans of steps."""
