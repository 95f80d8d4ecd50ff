<?php

declare(strict_types=1);

return [
    // Without a secret, every request is refused.
    'secret' => env('JOBS_FORWARD_SECRET'),
    // The routes are PREFIX/queue and PREFIX/schedule.
    'prefix' => env('JOBS_FORWARD_PREFIX', 'lambda-jobs'),
    // The queue connection that events and the failed_jobs table name. Default: the app's own.
    'connection' => env('JOBS_FORWARD_CONNECTION'),
    // The cache store that knows which jobs are running, and how they ended. Default: the app's own.
    'cache' => env('JOBS_FORWARD_CACHE'),
    // A run on another server that has not ended in this many seconds is taken for dead.
    'max_seconds' => env('JOBS_FORWARD_MAX_SECONDS', 3600),
];
