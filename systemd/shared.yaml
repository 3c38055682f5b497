# The shared daemon's settings. `man 5 quantd.yaml` has the others.
# After a change: systemctl reload quantd

# Members of this group may submit jobs, and can see each other's.
group: quantd

# The only directories that jobs may read and write. The account quantd needs access to them.
roots:
  - /srv/quantd

retention_days: 365
