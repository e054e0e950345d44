apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - scheduler.yaml
  - workers.yaml
images:
  # Your own image: FROM reportfan:0.1.0, with the project copied to /project.
  - name: reportfan-project
    newName: registry.example/reportfan-project
    newTag: "1"
