# A shell and a Python with no torch, laid out as an image of a project is.
ARG BASE
FROM ${BASE} AS packed
RUN apt-get update && apt-get install -y --no-install-recommends python3
RUN programs="/bin/sh /bin/cat /bin/sleep /usr/bin/id /usr/bin/find /usr/bin/python3" && mkdir /small && \
    libraries=$(ldd $programs /usr/lib/python3*/lib-dynload/*.so | grep -o ' /[^ ]*\.so[^ ]*\|/lib64/[^ ]*' | sort -u) && \
    tar --create --dereference $programs $libraries /usr/lib/python3.* /etc/passwd /etc/group \
        | tar --extract --directory /small && \
    mkdir -p /small/workspace/project /small/usr/lib/python3/dist-packages && mkdir -m 1777 /small/tmp && \
    echo /workspace/project >/small/usr/lib/python3/dist-packages/project.pth && \
    echo 'print("built in")' >/small/workspace/project/demo.py

FROM scratch
COPY --from=packed /small/ /
ENV PATH=/usr/bin:/bin FROM_THE_IMAGE=yes
WORKDIR /workspace/project
ENTRYPOINT ["/no/such/entry/point"]
LABEL envforge.project=demo
