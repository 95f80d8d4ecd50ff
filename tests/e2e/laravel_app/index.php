<?php

// The web entry under `php -S`. From the command line: `artisan WORDS`, or `dispatch NAME`.

declare(strict_types=1);

use Illuminate\Contracts;

$app = require __DIR__.'/bootstrap.php';

if (PHP_SAPI !== 'cli') {
    $app->make(Contracts\Http\Kernel::class)->handle(Illuminate\Http\Request::capture())->send();

    return;
}
$artisan = $app->make(Contracts\Console\Kernel::class);
$artisan->bootstrap();
if ($argv[1] === 'artisan') {
    exit($artisan->call($argv[2]));
}
dispatch(match ($argv[2]) {
    'chain' => (new App\Act('first'))->chain([new App\Act('second')]),
    'encrypted' => new App\Secret('encrypted'),
    'stale' => new App\Perishable('stale'),
    default => new App\Act($argv[2]),
});
