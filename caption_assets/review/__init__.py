"""Where a person looks at captions and corrects them: edits, the gallery, the report and trials."""
