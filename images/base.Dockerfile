# The root of every image: the base image, the user that jobs run as, and uv.
#
# No Dockerfile here uses the network. The farm downloads on the machine where it runs and sends the files as the
# build context, so a proxy's or a mirror's password never reaches a layer or the history.
ARG PARENT
FROM ${PARENT}
LABEL cuda-farm.image=base
USER root
RUN echo 'farm:x:10001:10001:cuda-farm:/job/home:/bin/sh' >> /etc/passwd && echo 'farm:x:10001:' >> /etc/group
COPY uv /opt/farm/bin/uv
