# Geomin ESEMs in lavaan, with its default starts and errors. bench/esem.py calls it:
#   Rscript esem.R JOB.json
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE))
stack <- array(readBin(job$file, "double", job$count * job$p^2), c(job$p, job$p, job$count))
suppressMessages(library(lavaan))
set.seed(1)
cpu <- function() sum(proc.time()[c("user.self", "sys.self")])
start <- cpu()
answers <- list()
while (length(answers) < job$count && cpu() - start < job$seconds) {
  cov <- `dimnames<-`(stack[, , length(answers) + 1], list(job$names, job$names))
  fit <- suppressWarnings(sem(job$model, sample.cov = cov, sample.nobs = job$n_obs, rotation = "geomin",
                              rotation.args = list(geomin.epsilon = 0.01)))
  sound <- lavInspect(fit, "converged") && suppressWarnings(lavInspect(fit, "post.check"))
  answers[[length(answers) + 1]] <- if (sound) c(2 * lavInspect(fit, "optim")$fx, coef(fit)[job$labels]) else
    rep(NA, 1 + length(job$labels))
}
cat(jsonlite::toJSON(list(seconds = (cpu() - start) / length(answers), answers = answers), auto_unbox = TRUE,
                     digits = 10, na = "null"))
