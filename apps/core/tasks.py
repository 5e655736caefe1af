from celery import Task, shared_task

from apps.core import jobs


@shared_task(name=jobs.TASK_NAME, bind=True)
def run_job(task: Task, pk: int) -> None:
    jobs.run(pk, worker=task.request.hostname)
