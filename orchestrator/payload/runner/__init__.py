"""The process that supervises a job from outside pytest, and writes its journal."""
