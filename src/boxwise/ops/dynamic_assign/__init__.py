"""Points to truths, by what a network predicts at each: task-aligned assignment and SimOTA."""
