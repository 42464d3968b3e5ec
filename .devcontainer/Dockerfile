# This image is published for amd64 and arm64, and has the g++ that whole programs need.
FROM python:3.12-bookworm

COPY . /opt/cudamagic
RUN bash /opt/cudamagic/.devcontainer/setup.sh

WORKDIR /work
EXPOSE 8888
CMD ["jupyter", "lab", "--no-browser", "--allow-root", "--ip=0.0.0.0"]
