<?php

declare(strict_types=1);

namespace LambdaJobs;

use Closure;

/** A job's timeout. It needs the extension pcntl, as it does under queue:work, and PHP-FPM has none. */
final class Alarm
{
    public static function during(int $seconds, Closure $work, Closure $ring): mixed
    {
        if ($seconds <= 0 || ! function_exists('pcntl_alarm')) {
            return $work();
        }
        pcntl_async_signals(true);
        pcntl_signal(SIGALRM, $ring);
        pcntl_alarm($seconds);
        try {
            return $work();
        } finally {
            pcntl_alarm(0);
        }
    }
}
