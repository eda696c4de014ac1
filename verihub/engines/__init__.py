"""Generate replies. Also the forward passes that the sampler and the learner share."""
