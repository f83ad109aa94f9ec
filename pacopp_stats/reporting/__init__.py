"""Frames and prose as a document, and a document as text, Markdown, HTML or LaTeX."""
