"""The workspace: named blobs, and the nets and plans of steps that run on them."""
