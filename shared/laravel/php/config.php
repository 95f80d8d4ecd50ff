<?php

declare(strict_types=1);

return [
    // Without a secret, every request is refused.
    'secret' => env('JOBS_FORWARD_SECRET'),
    // The routes are PREFIX/queue and PREFIX/schedule.
    'prefix' => env('JOBS_FORWARD_PREFIX', 'lambda-jobs'),
    // The queue connection that events and the failed_jobs table name. Default: the app's own.
    'connection' => env('JOBS_FORWARD_CONNECTION'),
];
