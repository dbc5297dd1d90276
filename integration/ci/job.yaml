# One pod for each task. It needs a ConfigMap `autohand-tasks` with the keys 0, 1, 2 and so on, a Secret
# `autohand-key`, and a ReadWriteMany claim `autohand-results`. Set `completions`, the image and REPOSITORY.
apiVersion: batch/v1
kind: Job
metadata:
  name: autohand
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  # A task that fails is not paid for twice, and does not stop the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: task
          image: registry.example.com/autohand:0.1.0
          workingDir: /work
          command: [bash, -euc]
          args:
            - |
              git clone --quiet --depth 1 -- "$REPOSITORY" project
              cd project
              export AUTOHAND_BRANCH=${BRANCHES:+$BRANCHES/$JOB_COMPLETION_INDEX}
              exec autohand-task "$RESULTS/$HOSTNAME-$EPOCHSECONDS" < "$TASKS/$JOB_COMPLETION_INDEX"
          env:
            - { name: REPOSITORY, value: "https://git.example.com/project.git" }
            - { name: TASKS, value: /tasks }
            - { name: RESULTS, value: /results }
            - { name: AUTOHAND_VERIFY, value: "" }
            - { name: AUTOHAND_TOKEN_BUDGET, value: "2000000" }
            # With a name, each task that succeeds is pushed to NAME/INDEX. REPOSITORY then needs a login.
            - { name: BRANCHES, value: "" }
          envFrom:
            - secretRef: { name: autohand-key }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi, ephemeral-storage: 20Gi }
          volumeMounts:
            - { name: scratch, mountPath: /work, subPath: work }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
            - { name: scratch, mountPath: /home/agent, subPath: home }
            - { name: tasks, mountPath: /tasks, readOnly: true }
            - { name: results, mountPath: /results }
      volumes:
        - { name: scratch, emptyDir: {} }
        - { name: tasks, configMap: { name: autohand-tasks } }
        - { name: results, persistentVolumeClaim: { claimName: autohand-results } }
