# The toolkit and Python in one conda prefix.
ARG PARENT
FROM ${PARENT}
ARG CUDA_MAJOR
LABEL cuda-farm.image=conda cuda-farm.cuda=${CUDA_MAJOR}
COPY toolkit /opt/farm/env
# As with pip, a package's file that doesn't compile is no error.
RUN /opt/farm/env/bin/python -c "import compileall, sysconfig; \
compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2, workers=0)"
