# From the checkout's root: docker build -f deploy/Dockerfile -t reportfan:0.1.0 .
FROM python:3.14-slim AS build
COPY . /src
RUN python -m venv /opt/reportfan \
 && /opt/reportfan/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src[aws,azure,duckdb,pdf,sftp]"

FROM python:3.14-slim
# A PDF's built-in font has Latin, Greek and Cyrillic. These have the other scripts, and emoji.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends fonts-noto-cjk fonts-noto-color-emoji fonts-noto-core \
 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin reportfan \
 && install -d -o reportfan -g reportfan /project
COPY --from=build /opt/reportfan /opt/reportfan
ENV PATH=/opt/reportfan/bin:$PATH \
    REPORTFAN_WEB__HOST=0.0.0.0 \
    REPORTFAN_PUBLIC__HOST=0.0.0.0
USER 10001:10001
WORKDIR /project
EXPOSE 8025 8026
ENTRYPOINT ["reportfan"]
CMD ["run"]
