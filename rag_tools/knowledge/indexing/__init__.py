"""Everything that changes the documents in a store.

`KnowledgeBase.sync` runs `sync.sync_directory`:

1. `directory_scan` lists the files, without credentials and without those that `gitignore` and `sync_options` exclude.
2. If `sync_state` shows that neither the files nor the index changed since the last sync, the sync ends here.
3. `fingerprints` hashes each file. A file whose digest differs from the stored one is read and split into chunks.
4. `writer` embeds the chunks in batches and writes whole documents to the store.
5. Documents whose files are gone are deleted, and the result is returned as a `sync_report.SyncReport`.

`watch` repeats that sync when files change. `directory_names` derives the name of a synced directory.

`additions` implements `KnowledgeBase.add` and `add_file`, with `validation` and the same `writer`. For documents
without a user-chosen id, `splits` decides which stored documents they replace. `deletion` implements
`KnowledgeBase.delete`, and `transfer` implements `copy_to` and `rebuild=True`.
"""
