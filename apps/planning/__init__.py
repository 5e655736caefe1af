"""Camera plans, their refinement, replays of stored exams, and retraining."""
